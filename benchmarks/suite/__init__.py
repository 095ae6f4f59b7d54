"""The benchmark suite: python benchmarks/suite ROBOT.urdf ... --out FOLDER"""
