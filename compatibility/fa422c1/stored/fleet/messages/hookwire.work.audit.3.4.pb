นถ
acfb9f95591c0fda-7on_stream_startwork"aHาช๊งี้๚R2
acfb9f95591c0fda/tmp/tmpni81kdmr
pid26419Z
n8Z

session_id"a"Z-
text%"Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n"