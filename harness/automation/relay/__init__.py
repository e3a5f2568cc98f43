"""Workers: other machines on which the file and shell tools of runs execute."""
