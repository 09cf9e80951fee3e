"""Who a person is and what day it is, for their own chats."""
