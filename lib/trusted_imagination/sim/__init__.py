"""LIBERO-10. No other package imports libero, robosuite or mujoco."""
