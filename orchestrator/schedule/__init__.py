"""The scheduler turns events and the time into orders and journal records. It does no I/O and has no clock."""
