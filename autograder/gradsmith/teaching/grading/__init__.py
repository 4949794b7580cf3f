"""Submitted file -> read leniently -> rebuild on the master -> run -> plain data -> gradebook."""
