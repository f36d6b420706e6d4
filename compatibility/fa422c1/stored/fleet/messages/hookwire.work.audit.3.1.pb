¹¶
a5be6e1d59e20cc0-1on_stream_startwork"aHß¼’ŠÕéúR2
a5be6e1d59e20cc0/tmp/tmpni81kdmr
pid26404Z
n0Z

session_id"a"Z-
text%"Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n"