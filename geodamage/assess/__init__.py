"""What follows from a cover map: tiles, the vote, buildings, sites and unseen ground."""
