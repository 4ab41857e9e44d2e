"""One module for each system: its trainers, enrolment and scoring."""
