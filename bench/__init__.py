"""dsh-a2a beside other A2A servers, on one machine in one run. docs/reference/performance.md has the method."""
