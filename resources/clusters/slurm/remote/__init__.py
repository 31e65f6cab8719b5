"""What runs on the login node: in our own process, or sent there through ssh.

A login node may have only Python 3.6. So each module stands alone, uses the standard library of that release, and
quotes the annotations that it could not evaluate. Arguments and results are JSON or bytes. A call whose answer was
lost may be made again.
"""
