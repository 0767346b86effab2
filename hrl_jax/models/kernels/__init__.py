"""The operations that models spend their time in, each in its fastest form for the platform.

Every form equals the plain `lax` operation in values and gradients, and takes the same weights.
"""
