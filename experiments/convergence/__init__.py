"""Does HRL converge sooner than plain training?"""
