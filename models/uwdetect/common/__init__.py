"""What every part uses: files, option checks, threads, stopping and the terminal."""
