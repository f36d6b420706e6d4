"""Published Hermes plugins, which must do the same after `hermes import --apply`.

`cases` lists the plugins and what each is put through, and `comparison` plays a case.
`scripts/test` runs the cases that are marked `in_ci`, and `scripts/published` runs all.
"""
