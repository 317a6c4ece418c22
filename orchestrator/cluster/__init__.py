"""Ray and SSH. The driver talks to `client.Cluster`; Ray itself runs behind it, in the hub process."""
