"""What the web process serves to programs. Operations translate and delegate, and decide nothing."""
