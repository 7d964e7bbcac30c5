"""What a finding costs and what to do about it. `facts` goes in, and `Advice` comes out, most fitting first."""
