"""Times other libraries' attention beside Fovea's. `./dev peers` installs them and runs this."""
