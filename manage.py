#!/usr/bin/env python
from keywatch.cli import main

if __name__ == "__main__":
    main()
