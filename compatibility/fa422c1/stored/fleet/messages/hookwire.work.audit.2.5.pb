¹¶
acfb9f95591c0fda-6on_stream_startwork"dH å§ÕéúR2
acfb9f95591c0fda/tmp/tmpni81kdmr
pid26419Z
n7Z

session_id"d"Z-
text%"Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n"