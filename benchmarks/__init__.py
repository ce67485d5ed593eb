"""Each benchmark times vqalab beside the script that a competent user would write instead."""
