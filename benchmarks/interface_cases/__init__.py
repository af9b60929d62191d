"""The project, the scripted model, the clients and the features that `interfaces.py` times."""
