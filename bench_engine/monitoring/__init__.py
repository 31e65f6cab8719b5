"""From stored rows to incidents, notices and the report."""
