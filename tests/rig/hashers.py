from django.contrib.auth.hashers import PBKDF2PasswordHasher


class QuickHasher(PBKDF2PasswordHasher):
    """Saves a third of a second for each user. A cluster's web process can still check these passwords."""

    iterations = 1
