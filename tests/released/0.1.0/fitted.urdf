<?xml version="1.0"?>
<!--
  A made-up arm with seven joints, alternately about z and y. At zero it points straight up.
  Each inertia is that of the link's shapes as uniform solids, with the masses noted beside them.
-->
<robot name="arm7">
  <material name="light"><color rgba="0.8 0.8 0.82 1"/></material>
  <material name="dark"><color rgba="0.2 0.25 0.3 1"/></material>

  <link name="base">
    <inertial>
      <origin xyz="-0.02 0.001666667 0.06333333"/>
      <mass value="3.6"/>
      <inertia ixx="0.012325" ixy="0.0006" ixz="-0.0024" iyy="0.019335" iyz="0.0002" izz="0.0199"/>
    </inertial>
    <!-- 3 kg -->
    <visual><origin xyz="0 0 0.07"/><geometry><cylinder radius="0.09" length="0.14"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.07"/><geometry><cylinder radius="0.09" length="0.14"/></geometry></collision>
    <!-- 0.6 kg -->
    <visual><origin xyz="-0.12 0.01 0.03"/><geometry><box size="0.06 0.08 0.06"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="-0.12 0.01 0.03"/><geometry><box size="0.06 0.08 0.06"/></geometry></collision>
  </link>

  <joint name="joint1" type="revolute">
    <parent link="base"/>
    <child link="link1"/>
    <origin xyz="0 0 0.14"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.9" upper="2.9" effort="120" velocity="2.2"/>
    <dynamics damping="0.5"/>
  </joint>
  <link name="link1">
    <inertial>
      <origin xyz="0 0.01333333 0.1188889"/>
      <mass value="3.6"/>
      <inertia ixx="0.01939556" ixy="0" ixz="0" iyy="0.01870222" iyz="-0.002933333" izz="0.007173333"/>
    </inertial>
    <!-- 2 kg -->
    <visual><origin xyz="0 0 0.07"/><geometry><cylinder radius="0.06" length="0.14"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0 0.07"/><geometry><cylinder radius="0.06" length="0.14"/></geometry></collision>
    <!-- 1.6 kg -->
    <visual><origin xyz="0 0.03 0.18" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.06" length="0.1"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0.03 0.18" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.06" length="0.1"/></geometry></collision>
  </link>

  <joint name="joint2" type="revolute">
    <parent link="link1"/>
    <child link="link2"/>
    <origin xyz="0 0 0.18"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.0" upper="2.0" effort="120" velocity="2.2"/>
    <dynamics damping="0.5"/>
  </joint>
  <link name="link2">
    <inertial>
      <origin xyz="0 -0.021875 0.073125"/>
      <mass value="3.2"/>
      <inertia ixx="0.0209399" ixy="0" ixz="0" iyy="0.01972855" iyz="-0.00511875" izz="0.00581615"/>
    </inertial>
    <!-- 1.4 kg -->
    <visual><origin xyz="0 -0.05 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.058" length="0.06"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 -0.05 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.058" length="0.06"/></geometry></collision>
    <!-- 1.8 kg -->
    <visual><origin xyz="0 0 0.13"/><geometry><cylinder radius="0.05" length="0.14"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.13"/><geometry><cylinder radius="0.05" length="0.14"/></geometry></collision>
  </link>

  <joint name="joint3" type="revolute">
    <parent link="link2"/>
    <child link="link3"/>
    <origin xyz="0 0 0.2"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.9" upper="2.9" effort="70" velocity="2.4"/>
    <dynamics damping="0.3"/>
  </joint>
  <link name="link3">
    <inertial>
      <origin xyz="0 -0.01153846 0.1326923"/>
      <mass value="2.6"/>
      <inertia ixx="0.01539" ixy="0" ixz="0" iyy="0.01509615" iyz="0.002019231" izz="0.003543846"/>
    </inertial>
    <!-- 1.4 kg -->
    <visual><origin xyz="0 0 0.075"/><geometry><cylinder radius="0.05" length="0.15"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0 0.075"/><geometry><cylinder radius="0.05" length="0.15"/></geometry></collision>
    <!-- 1.2 kg -->
    <visual><origin xyz="0 -0.025 0.2" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.05" length="0.08"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 -0.025 0.2" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.05" length="0.08"/></geometry></collision>
  </link>

  <joint name="joint4" type="revolute">
    <parent link="link3"/>
    <child link="link4"/>
    <origin xyz="0 0 0.2"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.4" upper="2.4" effort="70" velocity="2.4"/>
    <dynamics damping="0.3"/>
  </joint>
  <link name="link4">
    <inertial>
      <origin xyz="0 0.018 0.06325"/>
      <mass value="2"/>
      <inertia ixx="0.01007854" ixy="0" ixz="0" iyy="0.009617442" iyz="0.002277" izz="0.0024681"/>
    </inertial>
    <!-- 0.9 kg -->
    <visual><origin xyz="0 0.04 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.048" length="0.05"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0.04 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.048" length="0.05"/></geometry></collision>
    <!-- 1.1 kg -->
    <visual><origin xyz="0 0 0.115"/><geometry><cylinder radius="0.042" length="0.13"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.115"/><geometry><cylinder radius="0.042" length="0.13"/></geometry></collision>
  </link>

  <joint name="joint5" type="revolute">
    <parent link="link4"/>
    <child link="link5"/>
    <origin xyz="0 0 0.18"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.9" upper="2.9" effort="25" velocity="3.0"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="link5">
    <inertial>
      <origin xyz="0 0.008 0.114"/>
      <mass value="1.5"/>
      <inertia ixx="0.00675" ixy="0" ixz="0" iyy="0.006666" iyz="-0.000792" izz="0.001284"/>
    </inertial>
    <!-- 0.9 kg -->
    <visual><origin xyz="0 0 0.07"/><geometry><cylinder radius="0.04" length="0.14"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0 0.07"/><geometry><cylinder radius="0.04" length="0.14"/></geometry></collision>
    <!-- 0.6 kg -->
    <visual><origin xyz="0 0.02 0.18" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.04" length="0.06"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0.02 0.18" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.04" length="0.06"/></geometry></collision>
  </link>

  <joint name="joint6" type="revolute">
    <parent link="link5"/>
    <child link="link6"/>
    <origin xyz="0 0 0.18"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.0" upper="2.0" effort="25" velocity="3.0"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="link6">
    <inertial>
      <origin xyz="0 -0.015 0.03"/>
      <mass value="1"/>
      <inertia ixx="0.001600833" ixy="0" ixz="0" iyy="0.001489667" iyz="-0.00045" izz="0.0007961667"/>
    </inertial>
    <!-- 0.5 kg -->
    <visual><origin xyz="0 -0.03 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.038" length="0.04"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 -0.03 0" rpy="1.5707963267948966 0 0"/><geometry><cylinder radius="0.038" length="0.04"/></geometry></collision>
    <!-- 0.5 kg -->
    <visual><origin xyz="0 0 0.06"/><geometry><cylinder radius="0.036" length="0.04"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.06"/><geometry><cylinder radius="0.036" length="0.04"/></geometry></collision>
  </link>

  <joint name="joint7" type="revolute">
    <parent link="link6"/>
    <child link="link7"/>
    <origin xyz="0 0 0.08"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3.0" upper="3.0" effort="12" velocity="3.5"/>
    <dynamics damping="0.05"/>
  </joint>
  <link name="link7">
    <inertial>
      <origin xyz="0.003 0 0.0305"/>
      <mass value="0.5"/>
      <inertia ixx="0.0004065417" ixy="0" ixz="-3.675e-05" iyy="0.0003682917" iyz="0" izz="0.00040175"/>
    </inertial>
    <!-- 0.35 kg -->
    <visual><origin xyz="0 0 0.02"/><geometry><cylinder radius="0.04" length="0.04"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0 0 0.02"/><geometry><cylinder radius="0.04" length="0.04"/></geometry></collision>
    <!-- 0.15 kg -->
    <visual><origin xyz="0.01 0 0.055"/><geometry><box size="0.05 0.08 0.03"/></geometry><material name="light"/></visual>
    <collision><origin xyz="0.01 0 0.055"/><geometry><box size="0.05 0.08 0.03"/></geometry></collision>
  </link>

  <joint name="tool_mount" type="fixed">
    <parent link="link7"/>
    <child link="tool"/>
    <origin xyz="0 0 0.1"/>
  </joint>
  <link name="tool"/>
  <torchrbd version="1">
    <drive joint="joint1" armature="0.19978947423110446" offset="0.5000560772493013"/>
    <drive joint="joint2" armature="0.19992372901748692" offset="0.4999632705565535"/>
    <drive joint="joint3" armature="0.19990828286963416" offset="0.5001618687612702"/>
    <drive joint="joint4" armature="0.19994889512148392" offset="0.5001780404828954"/>
    <drive joint="joint5" armature="0.20015061046245783" offset="0.4998910857087438"/>
    <drive joint="joint6" armature="0.20005018976347977" offset="0.499818003467882"/>
    <drive joint="joint7" armature="0.19987514578664758" offset="0.4999484773174227"/>
  </torchrbd>
</robot>
