"""What the tests of the runtime and of its trials share."""


def noting(monkeypatch, owner, name, note):
    """Lists what `note` makes of the arguments of each call of a function."""
    notes, original = [], getattr(owner, name)

    def noted(*args, **kwargs):
        notes.append(note(*args, **kwargs))
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, noted)
    return notes
