from torchrbd.cli import main

raise SystemExit(main())
