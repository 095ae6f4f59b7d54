<?xml version="1.0"?>
<!--
  A made-up 6 kg quadruped that faces +x. Every joint pitches about y.
  At zero it stands with each foot under its hip and the root 0.24 m above the ground. The knees are
  bent and the spine is arched there, and no limit lets either straighten into a singularity.
  Each inertia is that of the link's shapes as uniform solids, with the masses noted beside them.
-->
<robot name="spined_quadruped">
  <material name="light"><color rgba="0.8 0.8 0.82 1"/></material>
  <material name="dark"><color rgba="0.2 0.25 0.3 1"/></material>

  <link name="rear_body">
    <inertial>
      <origin xyz="0.003125 0 0.01484375"/>
      <mass value="1.6"/>
      <inertia ixx="0.003314128" ixy="0" ixz="-0.0001632813" iyy="0.003498503" iyz="0" izz="0.004311042"/>
    </inertial>
    <!-- 1.1 kg -->
    <visual><origin xyz="0 0 0"/><geometry><box size="0.14 0.14 0.07"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><box size="0.14 0.14 0.07"/></geometry></collision>
    <!-- 0.5 kg -->
    <visual><origin xyz="0.01 0 0.0475"/><geometry><box size="0.1 0.08 0.025"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0.01 0 0.0475"/><geometry><box size="0.1 0.08 0.025"/></geometry></collision>
  </link>

  <joint name="spine1" type="revolute">
    <parent link="rear_body"/>
    <child link="spine_rear"/>
    <origin xyz="0.08 0 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-0.6" upper="0.6" effort="20" velocity="15"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="spine_rear">
    <inertial>
      <origin xyz="0.01166667 0 0.008333333"/>
      <mass value="0.3"/>
      <inertia ixx="0.0001597338" ixy="0" ixz="-8.57973e-05" iyy="0.0002511" iyz="0" izz="0.0002185662"/>
    </inertial>
    <!-- 0.2 kg -->
    <visual><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.025" length="0.06"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.025" length="0.06"/></geometry></collision>
    <!-- 0.1 kg -->
    <visual><origin xyz="0.035 0 0.025" rpy="0 0.9505468 0"/><geometry><cylinder radius="0.012" length="0.08602325"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0.035 0 0.025" rpy="0 0.9505468 0"/><geometry><cylinder radius="0.012" length="0.08602325"/></geometry></collision>
  </link>

  <joint name="spine2" type="revolute">
    <parent link="spine_rear"/>
    <child link="spine_front"/>
    <origin xyz="0.07 0 0.05"/>
    <axis xyz="0 1 0"/>
    <limit lower="-0.9" upper="0.9" effort="20" velocity="15"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="spine_front">
    <inertial>
      <origin xyz="0.01166667 0 -0.008333333"/>
      <mass value="0.3"/>
      <inertia ixx="0.0001597338" ixy="0" ixz="8.57973e-05" iyy="0.0002511" iyz="0" izz="0.0002185662"/>
    </inertial>
    <!-- 0.2 kg -->
    <visual><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.025" length="0.06"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.025" length="0.06"/></geometry></collision>
    <!-- 0.1 kg -->
    <visual><origin xyz="0.035 0 -0.025" rpy="0 -0.9505468 0"/><geometry><cylinder radius="0.012" length="0.08602325"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0.035 0 -0.025" rpy="0 -0.9505468 0"/><geometry><cylinder radius="0.012" length="0.08602325"/></geometry></collision>
  </link>

  <joint name="spine3" type="revolute">
    <parent link="spine_front"/>
    <child link="front_body"/>
    <origin xyz="0.07 0 -0.05"/>
    <axis xyz="0 1 0"/>
    <limit lower="-0.6" upper="0.6" effort="20" velocity="15"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="front_body">
    <inertial>
      <origin xyz="0.0978125 0 0.0046875"/>
      <mass value="1.6"/>
      <inertia ixx="0.00296901" ixy="0" ixz="-0.0005789062" iyy="0.005108854" iyz="0" izz="0.00663151"/>
    </inertial>
    <!-- 1.3 kg -->
    <visual><origin xyz="0.08 0 0"/><geometry><box size="0.14 0.14 0.07"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0.08 0 0"/><geometry><box size="0.14 0.14 0.07"/></geometry></collision>
    <!-- 0.3 kg -->
    <visual><origin xyz="0.175 0 0.025"/><geometry><box size="0.05 0.07 0.04"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0.175 0 0.025"/><geometry><box size="0.05 0.07 0.04"/></geometry></collision>
  </link>

  <joint name="FL_hip" type="revolute">
    <parent link="front_body"/>
    <child link="FL_thigh"/>
    <origin xyz="0.1 0.095 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.4" upper="1.4" effort="12" velocity="25"/>
    <dynamics damping="0.03"/>
  </joint>
  <link name="FL_thigh">
    <inertial>
      <origin xyz="-0.01125 0 -0.01375"/>
      <mass value="0.4"/>
      <inertia ixx="0.0004646269" ixy="0" ixz="-0.0002663606" iyy="0.0007344333" iyz="0" izz="0.0003570064"/>
    </inertial>
    <!-- 0.3 kg -->
    <visual><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.035" length="0.04"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.035" length="0.04"/></geometry></collision>
    <!-- 0.1 kg -->
    <visual><origin xyz="-0.045 0 -0.055" rpy="0 0.6857295 0"/><geometry><cylinder radius="0.012" length="0.1421267"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="-0.045 0 -0.055" rpy="0 0.6857295 0"/><geometry><cylinder radius="0.012" length="0.1421267"/></geometry></collision>
  </link>
  <joint name="FL_knee" type="revolute">
    <parent link="FL_thigh"/>
    <child link="FL_shank"/>
    <origin xyz="-0.09 0 -0.11"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.1" upper="1.2" effort="12" velocity="25"/>
    <dynamics damping="0.03"/>
  </joint>
  <link name="FL_shank">
    <inertial>
      <origin xyz="0.045 0 -0.055"/>
      <mass value="0.11"/>
      <inertia ixx="0.0001140374" ixy="0" ixz="8.96583e-05" iyy="0.0001873942" iyz="0" izz="7.781179e-05"/>
    </inertial>
    <!-- 0.11 kg -->
    <visual><origin xyz="0.045 0 -0.055" rpy="0 -0.6857295 0"/><geometry><cylinder radius="0.009" length="0.1421267"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0.045 0 -0.055" rpy="0 -0.6857295 0"/><geometry><cylinder radius="0.009" length="0.1421267"/></geometry></collision>
  </link>
  <joint name="FL_foot_mount" type="fixed">
    <parent link="FL_shank"/>
    <child link="FL_foot"/>
    <origin xyz="0.09 0 -0.11"/>
  </joint>
  <link name="FL_foot">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.04"/>
      <inertia ixx="6.4e-06" ixy="0" ixz="0" iyy="6.4e-06" iyz="0" izz="6.4e-06"/>
    </inertial>
    <!-- 0.04 kg -->
    <visual><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry></collision>
  </link>

  <joint name="FR_hip" type="revolute">
    <parent link="front_body"/>
    <child link="FR_thigh"/>
    <origin xyz="0.1 -0.095 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.4" upper="1.4" effort="12" velocity="25"/>
    <dynamics damping="0.03"/>
  </joint>
  <link name="FR_thigh">
    <inertial>
      <origin xyz="-0.01125 0 -0.01375"/>
      <mass value="0.4"/>
      <inertia ixx="0.0004646269" ixy="0" ixz="-0.0002663606" iyy="0.0007344333" iyz="0" izz="0.0003570064"/>
    </inertial>
    <!-- 0.3 kg -->
    <visual><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.035" length="0.04"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.035" length="0.04"/></geometry></collision>
    <!-- 0.1 kg -->
    <visual><origin xyz="-0.045 0 -0.055" rpy="0 0.6857295 0"/><geometry><cylinder radius="0.012" length="0.1421267"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="-0.045 0 -0.055" rpy="0 0.6857295 0"/><geometry><cylinder radius="0.012" length="0.1421267"/></geometry></collision>
  </link>
  <joint name="FR_knee" type="revolute">
    <parent link="FR_thigh"/>
    <child link="FR_shank"/>
    <origin xyz="-0.09 0 -0.11"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.1" upper="1.2" effort="12" velocity="25"/>
    <dynamics damping="0.03"/>
  </joint>
  <link name="FR_shank">
    <inertial>
      <origin xyz="0.045 0 -0.055"/>
      <mass value="0.11"/>
      <inertia ixx="0.0001140374" ixy="0" ixz="8.96583e-05" iyy="0.0001873942" iyz="0" izz="7.781179e-05"/>
    </inertial>
    <!-- 0.11 kg -->
    <visual><origin xyz="0.045 0 -0.055" rpy="0 -0.6857295 0"/><geometry><cylinder radius="0.009" length="0.1421267"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0.045 0 -0.055" rpy="0 -0.6857295 0"/><geometry><cylinder radius="0.009" length="0.1421267"/></geometry></collision>
  </link>
  <joint name="FR_foot_mount" type="fixed">
    <parent link="FR_shank"/>
    <child link="FR_foot"/>
    <origin xyz="0.09 0 -0.11"/>
  </joint>
  <link name="FR_foot">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.04"/>
      <inertia ixx="6.4e-06" ixy="0" ixz="0" iyy="6.4e-06" iyz="0" izz="6.4e-06"/>
    </inertial>
    <!-- 0.04 kg -->
    <visual><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry></collision>
  </link>

  <joint name="RL_hip" type="revolute">
    <parent link="rear_body"/>
    <child link="RL_thigh"/>
    <origin xyz="-0.02 0.095 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.4" upper="1.4" effort="12" velocity="25"/>
    <dynamics damping="0.03"/>
  </joint>
  <link name="RL_thigh">
    <inertial>
      <origin xyz="-0.01125 0 -0.01375"/>
      <mass value="0.4"/>
      <inertia ixx="0.0004646269" ixy="0" ixz="-0.0002663606" iyy="0.0007344333" iyz="0" izz="0.0003570064"/>
    </inertial>
    <!-- 0.3 kg -->
    <visual><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.035" length="0.04"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.035" length="0.04"/></geometry></collision>
    <!-- 0.1 kg -->
    <visual><origin xyz="-0.045 0 -0.055" rpy="0 0.6857295 0"/><geometry><cylinder radius="0.012" length="0.1421267"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="-0.045 0 -0.055" rpy="0 0.6857295 0"/><geometry><cylinder radius="0.012" length="0.1421267"/></geometry></collision>
  </link>
  <joint name="RL_knee" type="revolute">
    <parent link="RL_thigh"/>
    <child link="RL_shank"/>
    <origin xyz="-0.09 0 -0.11"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.1" upper="1.2" effort="12" velocity="25"/>
    <dynamics damping="0.03"/>
  </joint>
  <link name="RL_shank">
    <inertial>
      <origin xyz="0.045 0 -0.055"/>
      <mass value="0.11"/>
      <inertia ixx="0.0001140374" ixy="0" ixz="8.96583e-05" iyy="0.0001873942" iyz="0" izz="7.781179e-05"/>
    </inertial>
    <!-- 0.11 kg -->
    <visual><origin xyz="0.045 0 -0.055" rpy="0 -0.6857295 0"/><geometry><cylinder radius="0.009" length="0.1421267"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0.045 0 -0.055" rpy="0 -0.6857295 0"/><geometry><cylinder radius="0.009" length="0.1421267"/></geometry></collision>
  </link>
  <joint name="RL_foot_mount" type="fixed">
    <parent link="RL_shank"/>
    <child link="RL_foot"/>
    <origin xyz="0.09 0 -0.11"/>
  </joint>
  <link name="RL_foot">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.04"/>
      <inertia ixx="6.4e-06" ixy="0" ixz="0" iyy="6.4e-06" iyz="0" izz="6.4e-06"/>
    </inertial>
    <!-- 0.04 kg -->
    <visual><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry></collision>
  </link>

  <joint name="RR_hip" type="revolute">
    <parent link="rear_body"/>
    <child link="RR_thigh"/>
    <origin xyz="-0.02 -0.095 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.4" upper="1.4" effort="12" velocity="25"/>
    <dynamics damping="0.03"/>
  </joint>
  <link name="RR_thigh">
    <inertial>
      <origin xyz="-0.01125 0 -0.01375"/>
      <mass value="0.4"/>
      <inertia ixx="0.0004646269" ixy="0" ixz="-0.0002663606" iyy="0.0007344333" iyz="0" izz="0.0003570064"/>
    </inertial>
    <!-- 0.3 kg -->
    <visual><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.035" length="0.04"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.035" length="0.04"/></geometry></collision>
    <!-- 0.1 kg -->
    <visual><origin xyz="-0.045 0 -0.055" rpy="0 0.6857295 0"/><geometry><cylinder radius="0.012" length="0.1421267"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="-0.045 0 -0.055" rpy="0 0.6857295 0"/><geometry><cylinder radius="0.012" length="0.1421267"/></geometry></collision>
  </link>
  <joint name="RR_knee" type="revolute">
    <parent link="RR_thigh"/>
    <child link="RR_shank"/>
    <origin xyz="-0.09 0 -0.11"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.1" upper="1.2" effort="12" velocity="25"/>
    <dynamics damping="0.03"/>
  </joint>
  <link name="RR_shank">
    <inertial>
      <origin xyz="0.045 0 -0.055"/>
      <mass value="0.11"/>
      <inertia ixx="0.0001140374" ixy="0" ixz="8.96583e-05" iyy="0.0001873942" iyz="0" izz="7.781179e-05"/>
    </inertial>
    <!-- 0.11 kg -->
    <visual><origin xyz="0.045 0 -0.055" rpy="0 -0.6857295 0"/><geometry><cylinder radius="0.009" length="0.1421267"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0.045 0 -0.055" rpy="0 -0.6857295 0"/><geometry><cylinder radius="0.009" length="0.1421267"/></geometry></collision>
  </link>
  <joint name="RR_foot_mount" type="fixed">
    <parent link="RR_shank"/>
    <child link="RR_foot"/>
    <origin xyz="0.09 0 -0.11"/>
  </joint>
  <link name="RR_foot">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.04"/>
      <inertia ixx="6.4e-06" ixy="0" ixz="0" iyy="6.4e-06" iyz="0" izz="6.4e-06"/>
    </inertial>
    <!-- 0.04 kg -->
    <visual><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.02"/></geometry></collision>
  </link>
</robot>
