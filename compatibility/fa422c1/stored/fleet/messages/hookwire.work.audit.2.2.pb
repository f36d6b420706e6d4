¹¶
acfb9f95591c0fda-1on_stream_startwork"cHú½À§ÕéúR2
acfb9f95591c0fda/tmp/tmpni81kdmr
pid26419Z
n2Z

session_id"c"Z-
text%"Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n"