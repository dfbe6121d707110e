"""SigLIP 2 B/16, the default network: its weights, its split, and what its text tower says about features."""

NAME = "siglip2-b"
REPOSITORY = "google/siglip2-base-patch16-224"
REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
