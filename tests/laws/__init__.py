"""What test_laws.py stands on. A law is an equality between two ways to the same result.

options     the options and their values, and the tables of those that do not go together
cover       draws cases until every pair of values that go together has been met
models      small models that are sensitive to position and colour
configs     a case's numbers as a toolkit's config
setups      a case as files, as the keywords of `Pipeline` and as the command's flags
compare     what "equal, up to rounding" means for results and for folders
equalities  the laws Copies, Spelling, Storage, Doors, Windows and Devices
resuming    the law Resuming
perfection  the law Perfection, with its exact models and its formats of labels
"""
