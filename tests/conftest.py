import signal

# A job started in the background ignores Ctrl-C, so a test that stops by it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
