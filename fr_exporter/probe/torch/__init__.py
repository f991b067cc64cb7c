"""Every use of torch's private API. torch is never imported, only found."""
