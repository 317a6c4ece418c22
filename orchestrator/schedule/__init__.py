"""Events and the time in, orders and journal records out. No I/O and no clock."""
