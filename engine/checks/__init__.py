"""Audits of a table: leakage, duplicate rows and repeated entities."""
