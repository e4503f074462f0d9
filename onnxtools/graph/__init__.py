"""Who produces and who reads each value, in which order nodes run, and which function a node calls."""
