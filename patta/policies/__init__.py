"""Lists of views, and the parts of a hand-written loop over one."""
