"""Gaussian processes: ``gp(x, z)``.

A process is held in one of two forms, whichever is accurate and cheaper at the length scales that a
pilot fit finds: as sine waves (`waves`), or as its values at the rows' places (`places`,
`conditionals`). `forms` chooses.
"""
