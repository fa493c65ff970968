"""Can hidden programs be discovered?"""
