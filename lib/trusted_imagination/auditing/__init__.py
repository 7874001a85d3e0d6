"""Put any world model through the paper's tests, on our observations or on your own."""
