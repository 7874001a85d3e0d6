recheck: []
