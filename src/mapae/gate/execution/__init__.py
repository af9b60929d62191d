"""Running a tool, recording its result, and recovering when the result is lost."""
