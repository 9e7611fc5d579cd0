"""Bytes to arrays and tables, and back; object storage; the hosts of a job."""
