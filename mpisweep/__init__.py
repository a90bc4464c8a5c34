"""An MPI-native experiment runner for distributed training.

The public interface is the command line, the sweep file and the output. Every module is private.
"""

__version__ = "0.1.0"
