"""One agent, written for each server. The message's text says what it does:

burst N    N chunks at once
paced N    N chunks, one every 20 ms, each with its number and the time it was made
hold       one chunk, and then it works for ever
otherwise  the text comes back in one piece
"""
