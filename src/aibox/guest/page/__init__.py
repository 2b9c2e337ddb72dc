"""The page of conversations: one WSGI application, which the host and each sandbox serve alike."""
