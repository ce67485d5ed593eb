"""Read and score other tools' prediction files, and write the files that leaderboards take."""
