"""Cryptographic building blocks over the kernels. They exchange no messages."""
