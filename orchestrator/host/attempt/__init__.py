"""One attempt: its process is supervised, its output parsed, and its status decided."""
