"""Draws cases until every pair of values that go together has been met.

A case is a dict with a value for each option. None stands for an option that is not given.
"""

import itertools
import random
from collections import defaultdict


class Not:
    """In a rule, every value of an option but these."""

    def __init__(self, *values):
        self.values = values


GIVEN = Not(None)


class Space:
    """The cases that can be made of some options.

    Args:
        values: The values of each option. The first is the plainest.
        rules: Each is a reason, and a dict of options that never have such values all at once.
        rare: Choices, as (option, value), that cost too much to be paired with all others.
    """

    def __init__(self, values, rules, rare=()):
        self.values, self.rare = values, list(rare)
        self.rules = [(reason, self._as_sets(rule)) for reason, rule in rules]
        self._rules_of = defaultdict(list)
        for _, rule in self.rules:
            for option in rule:
                self._rules_of[option].append(rule)

    def _as_sets(self, rule):
        sets = {}
        for option, named in rule.items():
            listed = named.values if isinstance(named, Not) else named
            listed = set(listed) if isinstance(named, (Not, list)) else {named}
            known = set(self.values[option])
            assert listed <= known, f"{option} has no value {listed - known}."
            sets[option] = known - listed if isinstance(named, Not) else listed
        return sets

    def accepts(self, case):
        return not any(all(case[x] in rule[x] for x in rule) for _, rule in self.rules)

    def pairs(self):
        """Every two choices, whether or not they go together."""
        choices = [(option, value) for option in self.values for value in self.values[option]]
        usual = [choice for choice in choices if choice not in self.rare]
        return [(a, b) for a, b in itertools.combinations(usual, 2) if a[0] != b[0]]

    def plainest(self, choices):
        """The plainest case that has these choices, or None if they do not go together."""
        return self._complete(choices, list(self.values), lambda option, left, case: left)

    def cover(self, seed, goals=(), costly=()):
        """Cases that meet each goal, which is a list of choices, and then every pair.

        The `costly` options keep their plainest value, unless another meets a new pair.
        """
        rng, pairs = random.Random(seed), self.pairs()
        unmet = defaultdict(set)
        for a, b in pairs:
            unmet[a].add(b)
            unmet[b].add(a)

        def most_useful_first(option, left, case):
            def use(value):
                partners = unmet[option, value]
                is_usual = (option, value) not in self.rare
                is_cheap = option in costly and value == left[0]
                return is_usual, len(partners.intersection(case.items())), is_cheap, rng.random()

            return sorted(left, key=use, reverse=True)

        # The options with the most values set the number of cases, so their pairs go first.
        rng.shuffle(pairs)
        pairs.sort(key=lambda pair: -len(self.values[pair[0][0]]) * len(self.values[pair[1][0]]))
        open_pairs = (pair for pair in pairs if pair[1] in unmet[pair[0]])
        cases = []
        for goal in itertools.chain(goals, open_pairs):
            if any(all(case[option] == value for option, value in goal) for case in cases):
                continue
            order = rng.sample(list(self.values), len(self.values))
            order.sort(key=lambda option: len(self.values[option]) < 5)
            if case := self._complete(goal, order, most_useful_first):
                cases.append(case)
                for choice in case.items():
                    unmet[choice].difference_update(case.items())
        return cases

    def _complete(self, choices, order, preferred):
        left = {option: set(values) for option, values in self.values.items()}
        for option, value in choices:
            left = left and self._narrowed(left, option, value)
        case = left and self._search(left, dict(choices), order, preferred)
        return case and {option: case[option] for option in self.values}

    def _search(self, left, case, order, preferred):
        """Choose a value for each option in turn, and go back from a dead end."""
        option = next((option for option in order if option not in case), None)
        if option is None:
            return case
        possible = [value for value in self.values[option] if value in left[option]]
        for value in preferred(option, possible, case):
            narrowed = self._narrowed(left, option, value)
            found = narrowed and self._search(narrowed, {**case, option: value}, order, preferred)
            if found:
                return found
        return None

    def _narrowed(self, left, option, value):
        """The values that are left to each option after a choice, or None if one has none."""
        if value not in left[option]:
            return None
        left, changed = {**left, option: {value}}, [option]
        while changed:
            for rule in self._rules_of[changed.pop()]:
                escapes = [x for x in rule if not left[x] <= rule[x]]
                if not escapes:
                    return None
                if len(escapes) == 1 and left[escapes[0]] & rule[escapes[0]]:
                    left[escapes[0]] = left[escapes[0]] - rule[escapes[0]]
                    changed.append(escapes[0])
        return left

    def brief(self, case):
        """Without the options that have their plainest value."""
        return {option: x for option, x in case.items() if x != self.values[option][0]}

    def in_full(self, brief):
        return {option: brief.get(option, values[0]) for option, values in self.values.items()}
