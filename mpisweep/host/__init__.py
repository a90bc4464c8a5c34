"""One node's processes, logs, ports, devices and cores."""
