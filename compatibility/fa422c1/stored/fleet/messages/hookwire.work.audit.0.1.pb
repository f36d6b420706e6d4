¹¶
a5be6e1d59e20cc0-2on_stream_startwork"bHö¡â’ŠÕéúR2
a5be6e1d59e20cc0/tmp/tmpni81kdmr
pid26404Z
n1Z

session_id"b"Z-
text%"Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n"