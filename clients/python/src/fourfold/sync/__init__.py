"""The blocking client, which `fourfold` exports."""
