"""Who may call a route or send a socket event. Each one declares it, and `access.py` enforces it."""

from enum import Flag, auto


class Who(Flag):
    """Where two are joined with `|`, the caller must be both."""

    ANYONE = auto()  # a stranger too
    PERSON = auto()  # whoever is signed in, a managed account too
    UNMANAGED = auto()  # a person whose account is not managed
    ADMINISTRATOR = auto()
    SERVER_OWNER = auto()  # for what runs programs on this computer, and so could read the data folder
    TERMINAL = auto()  # a command that has read its token from the data folder

    # In the conversation that the address names. Each is also the one above, and may be a managed account.
    READER = auto()
    PLAYER = auto()
    OWNER = auto()


IN_A_CONVERSATION = Who.READER | Who.PLAYER | Who.OWNER
