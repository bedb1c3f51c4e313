"""Takes real architectures through capture and every file format, and checks what fxlens makes of each."""
